"""One module for each coding client, which exports its `Client` as `CLIENT`.

`registry` finds every module here, so a new client needs no other change.
"""
