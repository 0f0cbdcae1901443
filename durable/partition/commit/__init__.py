"""The commit path. Each step hands the value on its right to the next.

1. queue.py     takes the waiting commits as one group                  QueuedCommit
2. plan.py      decodes them, and lists what they need of D1            GroupPlan
   read.py      fetches that in one call, unless guess.py can say it    GroupRead
   group.py     answers duplicates, and for each other commit in turn:  StagedGroup
3. stage.py       authorizes its writes, and lays them over the rows    StagedCommit
   fill.py        puts in what the server gives a row
   cascade.py     adds the writes that follow through references
4. validate.py    runs the app's hooks, as stage.py comes to them       Findings
5. write.py     stores rows, log and verdicts in one fenced batch       CommittedGroup
6. reply.py     encodes each answer, in the request that waits for it

`Attempt.run` runs steps 2 to 5. The staged rows and the cache of reads grow as a group's commits are staged, and end
with that attempt.
"""
