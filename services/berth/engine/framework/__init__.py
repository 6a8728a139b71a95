"""The extension points, and one pod's evaluation by a profile's plugins."""
