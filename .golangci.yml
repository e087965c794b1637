version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions: # reading has told us all that Close could
        - (io.ReadCloser).Close
        - (net.Conn).Close
        - (*os.File).Close
    testifylint:
      disable:
        - require-error # many assertions run off the test's goroutine, where require must not
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/httpretry/httpretry
