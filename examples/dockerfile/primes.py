"""Counts the primes below a million with a sieve on the GPU."""

import getpass

import cupy

LIMIT = 1_000_000

is_prime = cupy.ones(LIMIT, dtype=bool)
is_prime[:2] = False
for number in range(2, int(LIMIT**0.5) + 1):
    is_prime[number * number :: number] = False
print(f"{int(is_prime.sum())} primes, on {is_prime.device}, as {getpass.getuser()}")
