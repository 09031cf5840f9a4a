apiVersion: v2
name: gpu-app
description: One Deployment for each placement that `imagesmith pick --fleet --format helm` gives.
version: 0.1.0
