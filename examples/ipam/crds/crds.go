// Package crds holds the operator's CustomResourceDefinitions.
package crds

import "embed"

// FS holds the YAML files of this directory.
//
//go:embed *.yaml
var FS embed.FS
