"""The pass over the pieces that a scan and a fix share, and the checks that its counts add up."""
