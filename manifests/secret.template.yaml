# The Secrets that `make deploy` fills from your environment. If you manage Secrets another way, create these two.
# No kustomization lists them, so applying one never empties yours. Pods that have a role need no access keys.
# Both may also hold AWS_REGION, AWS_SESSION_TOKEN and AWS_ENDPOINT_URL_STS.
apiVersion: v1
kind: Secret
metadata: {name: oncoflow, namespace: kubeflow} # Where steps run.
stringData:
  AWS_ENDPOINT_URL: ""
  # Keys with the rights in policies/pipeline.json.
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
  # The callers' token, of at least 16 characters.
  ONCOFLOW_TOKEN: ""
  # Optional: ONCOFLOW_PSEUDONYM_KEY and MODEL_REGISTRY_TOKEN.
---
apiVersion: v1
kind: Secret
metadata: {name: oncoflow, namespace: oncoflow} # Where models are served.
stringData:
  AWS_ENDPOINT_URL: ""
  # Other keys, with only the rights in policies/serving.json.
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
  # The same token.
  ONCOFLOW_TOKEN: ""
