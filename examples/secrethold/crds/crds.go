// Package crds holds the Bucket CustomResourceDefinition.
package crds

import "embed"

// FS holds the YAML files of this directory.
//
//go:embed *.yaml
var FS embed.FS
