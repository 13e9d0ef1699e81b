"""Where the `carnet` command starts."""

import sys


def main() -> None:
    # A hook, as `setup` registers it, runs at every prompt. Loading the commands would double it.
    match sys.argv[1:]:
        case ["hook", "start" | "prompt" | "stop" as event, "--client", client, *home] if (
            not home or (home[0], len(home)) == ("--home", 2)
        ):
            from carnet.clients.hooks import run_hook

            run_hook(event, client, home[1] if home else None)
        case _:
            from carnet import cli

            cli.main()


if __name__ == "__main__":
    main()
