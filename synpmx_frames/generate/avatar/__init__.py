"""The AVATAR generator for event tables."""

from synpmx_frames.generate.avatar.generator import FittedAvatar, avatar, fit_avatar, replay

__all__ = ["FittedAvatar", "avatar", "fit_avatar", "replay"]
