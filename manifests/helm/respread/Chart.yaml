apiVersion: v2
name: respread
description: Keeps pods spread over zones and hosts, with no loss of capacity
type: application
version: 0.1.0
appVersion: 0.1.0
# The suffix admits providers' versions, such as 1.30.4-eks-1.
kubeVersion: ">=1.30.0-0"
annotations:
  licenses: Apache-2.0
