# a comment
apiVersion: v1
kind: Service
metadata: &meta {name: web, namespace: shop}
spec:
  clusterIP: 10.96.0.7
  ports:
  - {name: "http", port: 80}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  labels: {kubernetes.io/service-name: 'web'}
addressType: IPv4
ports: [&port {name: http, port: 8080}, *port]
endpoints:
- addresses: [10.200.1.5]
  conditions: ~
