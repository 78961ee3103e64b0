"""The main job. `api` is its public function, and `run` calls its stages in order."""
