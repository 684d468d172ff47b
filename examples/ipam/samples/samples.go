// Package samples holds objects to try the operator with.
package samples

import _ "embed"

// Tree is tree.yaml: a Network with nine Subnets, three levels deep.
//
//go:embed tree.yaml
var Tree string
