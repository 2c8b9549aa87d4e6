"""One record of a run of a program, which every front end feeds and every analysis reads."""
