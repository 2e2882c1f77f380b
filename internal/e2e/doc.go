// Package e2e tests the real programs as their users meet them.
package e2e
