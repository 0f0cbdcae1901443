"""One partition's behaviour. Clock, randomness and storage are passed in, so it also runs under CPython."""
