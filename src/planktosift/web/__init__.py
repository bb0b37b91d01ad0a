"""The app: a FastAPI server, its routes, and the static front end.

GET handlers do not write. A request that updates a cache (the queue, the estimates or the neighbour index) is a POST.
"""
