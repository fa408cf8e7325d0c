"""A cohort's state on disk: its survey, plan, folders and tables."""
