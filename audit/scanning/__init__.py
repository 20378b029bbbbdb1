"""`audit scan`. The folder cannot be named scan, which is the public function."""
