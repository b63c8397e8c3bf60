"""`python -m bwcro_jax` is `bwcro`."""

from bwcro_jax.cli import main

if __name__ == "__main__":
    main()
