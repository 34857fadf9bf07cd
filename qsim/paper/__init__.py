"""The simulation study of Rappl et al.: its runs, its figures, and a verdict on each finding."""
