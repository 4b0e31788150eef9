"""What keeps shared state sound under threads, forks, Ctrl-C and exit.

Ctrl-C raises between almost any two bytecodes of the main thread, and a fork's child loses all other threads
wherever they were. So shared state changes in single steps, and what cannot runs `sheltered`.
"""
