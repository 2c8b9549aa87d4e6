"""Memory and FLOPs: passes over a finished run, each made when it is first asked for."""
