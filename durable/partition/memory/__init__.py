"""The one memory budget that the partitions of an isolate share. docs/limits.md has the rules and their reasons.

pool.py         who holds and who waits for one part of the budget, in fair shares
budget.py       the parts, their sizes, and the caches that give way to them
account.py      one object's reservations, and its way of waiting
reservation.py  what a request holds: its body, and its work
pace.py         the deadline of a body or a reply that is on its way

Objects may share only finished values, never a lock or a future. So the budget only marks a waiter as served, and the
waiter's own object finds that out.
"""
