# Serves as both the static and the dynamic configuration.
entryPoints:
  web:
    address: "127.0.0.1:@port@"
providers:
  file:
    filename: "@work@/traefik.yml"
global:
  checkNewVersion: false
ping:
  manualRouting: true
log:
  filePath: /dev/stderr
accessLog:
  format: json
  addInternals: true
http:
  routers:
    all:
      rule: PathPrefix(`/`)
      middlewares: [limited]
      service: ping@internal
  middlewares:
    limited:
      rateLimit:
        average: @limit@
        period: @window_s@s
        burst: @burst@
