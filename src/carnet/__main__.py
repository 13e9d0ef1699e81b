"""Where the `carnet` command starts."""

import gc
import sys

from carnet.hooks import HOOK_EVENTS


def main() -> None:
    # A client waits for these two, as `setup` registers them, so they skip loading the commands.
    match sys.argv[1:]:
        case ["mcp"]:
            from carnet.mcp.relay import serve_stdio

            serve_stdio(None)
        case ["hook", event, "--client", client, *home] if event in HOOK_EVENTS and (
            not home or (home[0], len(home)) == ("--home", 2)
        ):
            from carnet.hooks.relay import run_hook

            run_hook(event, client, home[1] if home else None)
        case _:
            # Nothing that is imported ever becomes garbage.
            gc.disable()
            from carnet import cli

            gc.freeze()
            gc.enable()
            cli.main()


if __name__ == "__main__":
    main()
