"""Django app that enforces access control inside the private Label Studio server.

Only `paths`, `policy`, `lease_policy`, `slot_policy` and `wsgi_middleware` can be imported without Django.
"""
