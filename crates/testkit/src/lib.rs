//! Fakes that Depute's tests share.
