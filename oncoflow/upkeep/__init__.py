"""Keeps a store healthy: frees its cache, compacts its logs, erases patients, and moves models between stores."""
