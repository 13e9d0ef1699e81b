"""The pre-receive hook's entry point, which hubs write into their repositories' hooks."""

from carnet.doors.hub.push_check import main

if __name__ == "__main__":
    main()
