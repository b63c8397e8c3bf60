"""The paper's experiments as spec files, their figures, and a report on its claims."""
