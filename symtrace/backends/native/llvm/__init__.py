"""Writing LLVM IR as text, compiling it for this machine, and running it on threads."""
