# The Secret that `make deploy` fills from your environment. If you manage Secrets another way, create this
# one in both namespaces, with the same token. No kustomization lists it, so applying one never empties yours.
apiVersion: v1
kind: Secret
metadata:
  name: oncoflow
stringData:
  AWS_ENDPOINT_URL: ""
  AWS_ACCESS_KEY_ID: ""
  AWS_SECRET_ACCESS_KEY: ""
  # What callers send as `Authorization: Bearer ...`; at least 16 characters.
  ONCOFLOW_TOKEN: ""
  # Optional: AWS_REGION and AWS_SESSION_TOKEN, and ONCOFLOW_PSEUDONYM_KEY where the steps run.
