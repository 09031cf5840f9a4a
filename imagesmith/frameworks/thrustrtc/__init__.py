"""ThrustRTC."""
