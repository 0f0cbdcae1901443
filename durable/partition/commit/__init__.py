"""The commit path. `CommitQueue._commit` calls the steps in order, and each hands a value to the next.

1. queue.py     takes the waiting commits as one group                  QueuedCommit
2. read.py      fetches what the group needs, in one D1 call            GroupRead
   group.py     answers duplicates, and for each other commit in turn:  StagedGroup
3. stage.py       authorizes its writes, and lays them over the rows    StagedCommit
4. validate.py    runs the app's hooks on them
5. write.py     stores rows, log and verdicts in one fenced batch       CommittedGroup
6. reply.py     encodes each answer for the transport that asked
"""
