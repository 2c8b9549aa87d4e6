"""The error for what cannot be answered. It lives here because a release of torch may be the cause."""


class UnsupportedOp(NotImplementedError):
    """No rule answers for the call. This says nothing about whether eager would accept it."""
