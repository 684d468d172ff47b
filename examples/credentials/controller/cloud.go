package controller

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"

	"github.com/safereconcile/safereconcile/lazyinit"
)

// Cloud is the only way to the block storage client.
type Cloud = lazyinit.Guard[*gophercloud.ServiceClient]

// NewCloud logs in when first needed, when src changes, and after a 401.
func NewCloud(src lazyinit.Source) *Cloud {
	return lazyinit.NewFrom(src.NotSecret("auth-url"), login,
		lazyinit.WithName("openstack"),
		lazyinit.WithInvalidateOn(isUnauthorized))
}

func login(ctx context.Context, creds lazyinit.Credentials) (*gophercloud.ServiceClient, error) {
	var problems []error
	text := func(key string) string {
		value, err := creds.Text(key)
		problems = append(problems, err)
		return value
	}
	// AllowReauth stays off: after a password change it would try the old one on
	// every call, and lock the account.
	options := gophercloud.AuthOptions{
		IdentityEndpoint: text("auth-url"),
		Username:         text("username"),
		Password:         text("password"),
		DomainName:       text("domain"),
		TenantName:       text("project"),
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}

	provider, err := openstack.AuthenticatedClient(ctx, options)
	switch {
	case isUnauthorized(err):
		return nil, lazyinit.Reject(err)
	case err != nil:
		return nil, err
	}
	provider.HTTPClient.Timeout = 30 * time.Second
	return openstack.NewBlockStorageV3(provider, gophercloud.EndpointOpts{})
}

func isUnauthorized(err error) bool {
	return gophercloud.ResponseCodeIs(err, http.StatusUnauthorized)
}
