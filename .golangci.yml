version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    depguard: # imports run one way
      rules:
        queue:
          files: ["**/queue/**"]
          deny: [{pkg: scaler/adapters}, {pkg: scaler/autoscaler}, {pkg: scaler/pilot}, {pkg: scaler/configs}]
        adapters:
          files: ["**/adapters/**"]
          deny: [{pkg: scaler/autoscaler}, {pkg: scaler/pilot}, {pkg: scaler/configs}]
        pilot:
          files: ["**/pilot/**"]
          deny: [{pkg: scaler/adapters}, {pkg: scaler/autoscaler}, {pkg: scaler/configs}]
        below-the-server:
          files: ["**/queue/**", "**/adapters/**", "**/pilot/**", "**/autoscaler/**", "**/configs/**", "**/internal/view/**", "**/internal/dashboard/**"]
          deny: [{pkg: scaler/internal/server}, {pkg: scaler/internal/cli}]
    errcheck:
      # Files whose writes matter are closed with a check, where they are written.
      exclude-functions: ["(*os.File).Close", golang.org/x/sys/unix.Close]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [scaler]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
