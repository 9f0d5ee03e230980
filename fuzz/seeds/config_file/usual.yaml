apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: "nftables" # a comment
clusterCIDR: 10.200.0.0/16
hostnameOverride: 'node-a'
nodePortAddresses: [primary]
featureGates: {ComponentFlagz: true}
nftables: &section
  masqueradeBit: 0x0e
  syncPeriod: 30s
iptables:
  <<: *section
clientConnection:
  qps: 1.5e1
  kubeconfig: |-
    /etc/kubeconfig
logging:
  flushFrequency: 5000000000
  vmodule:
  - {filePattern: sync, verbosity: 4}
  options: {json: {infoBufferSize: 1Ki}}
