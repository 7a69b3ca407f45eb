"""The program's start."""

import signal


def run() -> None:
    """Load and run the program. Until it has loaded, Ctrl-C ends it with no traceback."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from wheelfit.cli import main

    main.run()


if __name__ == "__main__":
    run()
