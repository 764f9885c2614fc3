"""``python -m capblocks``."""

from capblocks.cli import main

if __name__ == "__main__":
    main()
