# The system units read this file. /usr/share/doc/sluice/docs/configuration.md lists every key.
state: /var/lib/sluice
