// Package config has the operator's manifests.
package config

import "embed"

// CRDs holds what controller-gen wrote to the crd folder.
//
//go:embed crd
var CRDs embed.FS

// Sample is a Bucket and its Secret.
//
//go:embed samples/bucket.yaml
var Sample string
