version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
