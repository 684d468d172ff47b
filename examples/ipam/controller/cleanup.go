package controller

import (
	"errors"

	"github.com/safereconcile/safereconcile/finalizer"
)

const (
	// Finalizer is stored on Networks and on Subnets.
	Finalizer = "ipam.example.com/release"
	// SkipAnnotation, set to "true", lets a Subnet go with no cleanup. Its range
	// then stays recorded in its parent.
	SkipAnnotation = "ipam.example.com/skip-cleanup"
)

// cleanup orders deletion: a Network waits for its root Subnets, a Subnet waits
// for those under it, and each Subnet then gives its range back.
type cleanup struct {
	roots   *finalizer.Relation[*Network, *Subnet]
	tree    *finalizer.Relation[*Subnet, *Subnet]
	network *finalizer.Finalizer[*Network]
	subnet  *finalizer.Finalizer[*Subnet]
}

func newCleanup(networks *finalizer.Store[*Network], subnets *finalizer.Store[*Subnet], status statusPatcher) (cleanup, error) {
	link := func(annotation string, parentName func(*Subnet) string) finalizer.Link[*Subnet] {
		// Optional lets a Network go after the Subnet CRD has.
		return finalizer.Link[*Subnet]{Annotation: annotation, ParentName: parentName,
			ParentFinalizer: Finalizer, Policy: finalizer.DeleteOwned, Optional: true}
	}
	roots := finalizer.Relate(networks, subnets, link("ipam.example.com/network", (*Subnet).parentNetwork))
	tree := finalizer.Relate(subnets, subnets, link("ipam.example.com/parent-subnet", (*Subnet).parentSubnet))
	network, networkErr := finalizer.New(Finalizer, networks, roots.WaitForChildren())
	subnet, subnetErr := finalizer.New(Finalizer, subnets,
		tree.WaitForChildren(),
		tree.Release(returnRange[*Subnet](status)),
		roots.Release(returnRange[*Network](status)),
		finalizer.WithSkip(func(s *Subnet) bool { return s.Annotations[SkipAnnotation] == "true" }))
	return cleanup{roots, tree, network, subnet}, errors.Join(networkErr, subnetErr)
}
