// Package operations tests what operators deploy and watch: metrics, alerts, dashboards, traces and compose.yaml.
package operations
