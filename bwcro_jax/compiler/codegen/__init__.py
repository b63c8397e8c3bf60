"""From the compiler's language to LLVM IR, in which a trial's scalar is one lane of a vector."""
