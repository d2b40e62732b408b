"""What a CI run checks out and executes, whichever back end runs it."""
