apiVersion: v2
name: behrt-risk
description: Calibrated clinical risks from patient journeys
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.27.0-0"
