"""One folder an operator: the public function, its reference, and a file for each backend."""
