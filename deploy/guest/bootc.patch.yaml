# kubectl -n kube-system patch daemonset plimsoll-agent --patch-file deploy/guest/bootc.patch.yaml
spec:
  template:
    spec:
      hostPID: true
      containers:
        - name: agent
          args: [agent, --node-name=$(NODE_NAME), --log-format=json, --host-command=/usr/local/libexec/bootc-host]
          securityContext:
            privileged: true
