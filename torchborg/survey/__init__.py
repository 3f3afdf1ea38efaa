"""From survey files to counts, response, templates and patches on the observed voxels."""
