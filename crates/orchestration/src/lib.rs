//! Plans and schedules for Depute.
